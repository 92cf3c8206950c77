"""SAGE-B on COCO, boxes and masks, with the paper's settings."""

task = "instance"
model = dict(size="b", family="dinov3")
data = dict(folder="coco")
image = dict(size=1024, scale=(0.1, 2.0), test_size=(800, 1333))
train = dict(steps=100_000, batch=64)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=0.05, vit_lr_scale=0.1, clip=0.01)
schedule = dict(type="WarmupPolyLR", warmup=0.01, power=0.9)
runtime = dict(micro_batch=2, evaluations=20)
