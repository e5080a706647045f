"""The private Airflow behind `kernelwatch run`, `serve` and `ui`: SQLite, in a home of its own.

A command starts a keeper (`keeper`), which starts everything else and outlives the command to end it all.
Only `jobs`, and the modules that it calls, import Airflow.
"""
