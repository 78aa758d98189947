"""The front ends, which differ between the presets: each turns audio or faces into features for every frame."""
