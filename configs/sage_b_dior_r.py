"""SAGE-B on DIOR-R's rotated boxes: trained on train and val, scored on test."""

task = "oriented"
model = dict(size="b", family="dinov3", head=dict(detections=300))
data = dict(folder="DIOR", train_on=("train", "val"), score_on="test")
image = dict(size=800, scale=(1.0, 1.0), flip=0.5, vertical_flip=0.5)
train = dict(steps=100_000, batch=64)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=0.05, vit_lr_scale=0.1, clip=0.01)
schedule = dict(type="WarmupPolyLR", warmup=0.01, power=0.9)
runtime = dict(micro_batch=4, evaluations=20)
