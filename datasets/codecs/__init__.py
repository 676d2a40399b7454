"""Decode one sample's bytes: an image, a mask, a clip, an array or a document."""
