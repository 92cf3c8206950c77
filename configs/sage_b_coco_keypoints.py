"""SAGE-B on COCO's person keypoints, with ViTPose's schedule."""

task = "keypoint"
model = dict(size="b", family="dinov3")
data = dict(folder="coco")
image = dict(size=256, aspect=0.75, scale=(0.5, 1.5), rotation=40, half_body=0.3)
train = dict(epochs=210, batch=512)
optimizer = dict(type="AdamW", lr=5e-4, weight_decay=0.1, vit_lr_scale=1, layer_decay=0.75, clip=1)
schedule = dict(type="WarmupMultiStepLR", warmup=0.01, milestones=(170 / 210, 200 / 210))
runtime = dict(micro_batch=32, evaluations=21)
