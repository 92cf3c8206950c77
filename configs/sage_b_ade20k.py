"""SAGE-B on ADE20K's 150 classes."""

task = "semantic"
model = dict(size="b", family="dinov3", head=dict(queries=100))
data = dict(folder="ade/ADEChallengeData2016")
image = dict(size=512, fit="short", scale=(0.5, 2.0), colour=0.4)
train = dict(steps=100_000, batch=64)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=0.05, vit_lr_scale=0.1, clip=0.01)
schedule = dict(type="WarmupPolyLR", warmup=0.01, power=0.9)
runtime = dict(micro_batch=8, evaluations=20)
