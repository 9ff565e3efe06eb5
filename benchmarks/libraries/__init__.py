"""One module for each library, imported only in that library's process.

A function here takes a problem and options, does what is not to be timed, and returns a `Trial`.
Functions of the same name do the same work in every module.
"""
