"""What the store gives and takes: plain records, whose attributes hide the names and the forms that are stored.

Old databases outlive releases. Add attributes, never change a stored name, and decode older forms here.
"""
