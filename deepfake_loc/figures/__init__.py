"""Plotly figures of model outputs and evaluation results, and their export as SVG."""
