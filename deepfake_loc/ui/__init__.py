"""The web app: Gradio pages mounted on FastAPI routes. static/ holds the editor's ES modules."""
