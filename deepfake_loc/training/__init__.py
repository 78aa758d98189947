"""Data loading, losses, the training loop, fine-tuning and calibration for HBMNet and T3-Tracer."""
