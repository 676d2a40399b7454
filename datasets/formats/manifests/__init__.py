"""Tables that list audio clips or images, one to a row."""
