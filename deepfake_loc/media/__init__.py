"""Decoding of audio and video onto one clock, face tracking, previews and provenance."""
