"""Images with boxes: COCO, Pascal VOC and YOLO."""
