def sweep(a, b):
    ""
