"""The routes under /api: each module's `router`. Authorization comes from `ui/dependencies.py`."""
