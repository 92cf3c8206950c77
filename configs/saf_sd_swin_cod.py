"""SAF-SD on COD10K, with the twelve-block Swin that has the paper's stated size."""

task = "saf_sd"
model = dict(
    size="b",
    encoder="swin",
    backbone=dict(swin=dict(depths=(2, 2, 6, 2))),
    head=dict(norm="batch"),
)
data = dict(folder="COD10K-v3", score_on="test")
image = dict(size=288, scale=(0.7, 1.3), rotation=15, colour=0.2, colour_chance=0.3)
train = dict(epochs=100, batch=8, seed=1234)
optimizer = dict(type="SGD", lr=0.05, weight_decay=5e-4, vit_lr_scale=0.1, clip=None)
schedule = dict(type="WarmupCosineLR", warmup=0, floor=0.1)
runtime = dict(evaluations=10)
