"""Reading spreadsheets as they are shown.

calamine reads the values of all four formats, but not how they look. That comes from one module for each format.
"""
