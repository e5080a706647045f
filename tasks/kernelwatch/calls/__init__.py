"""Calls as data: their record and its files, how they are captured, and how they are made."""
