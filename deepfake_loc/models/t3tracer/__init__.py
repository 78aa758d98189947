"""T3-Tracer, from "A Tri-level Temporal-Aware Framework for Audio Forgery Detection and Localization"."""
