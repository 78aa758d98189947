"""Speech generators, splicing and channel augmentation."""
