FACTOR = 2
PEAK = 0.2


def scale(number):
    return number * FACTOR


def score(total, rate):
    return total - abs(rate - PEAK)
