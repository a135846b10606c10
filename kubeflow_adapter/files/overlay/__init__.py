"""Keep what a trial's step writes to itself, and to the steps after it.

    policy   which writes are private
    view     the files as one step sees them: its own, over those of the steps before it, over the real ones
    layers   what a step wrote, as it is stored

`cache/watching/redirect.py` gives a step its view by answering its system calls. Where those cannot be watched,
`cache/watching/working_copy.py` runs it in a copy of the working folder.
"""
