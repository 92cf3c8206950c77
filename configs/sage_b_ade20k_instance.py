"""SAGE-B on ADE20K's 100 thing classes, in the COCO form that Mask2Former's script writes."""

task = "instance"
model = dict(size="b", family="dinov3")
data = dict(folder="ade/ADEChallengeData2016")
image = dict(size=640, scale=(0.1, 2.0), test_size=(640, 2560))
train = dict(steps=100_000, batch=64)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=0.05, vit_lr_scale=0.1, clip=0.01)
schedule = dict(type="WarmupPolyLR", warmup=0.01, power=0.9)
runtime = dict(micro_batch=4, evaluations=20)
