"""HBMNet, T3-Tracer, their front ends and their checkpoints."""
