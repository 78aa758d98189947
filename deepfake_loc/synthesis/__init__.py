"""Synthesis of labelled partial fakes from genuine speech and video."""
