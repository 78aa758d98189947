"""Face generators, splicing and camera augmentation."""
