"""SAGE-B on Tiny ImageNet's 200 classes, enlarged from 64 to 224 px."""

task = "classify"
model = dict(size="b", family="dinov3")
data = dict(folder="tiny-imagenet-200")
image = dict(size=224, fit="short", scale=(1.0, 1.4))
train = dict(steps=100_000, batch=64)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=0.05, vit_lr_scale=0.1, clip=0.01)
schedule = dict(type="WarmupPolyLR", warmup=0.01, power=0.9)
runtime = dict(micro_batch=32, evaluations=20)
