"""Builds the C++ shim for the installed torch."""
