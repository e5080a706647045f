"""This folder goes on the import path of a captured command, so that Python runs its `sitecustomize`."""
