"""HBMNet, from "Localizing Audio-Visual Deepfakes via Hierarchical Boundary Modeling"."""
