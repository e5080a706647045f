"""Watches upstream: notices a kernel's new version, has the bump DAG try it once, and tells the channels."""
