"""PDFNet on Swin-B: trained on DUTS-TR, scored on DUTS-TE."""

task = "pdfnet"
model = dict(size="b", encoder="swin", head=dict(norm="batch"))
data = dict(folder="DUTS", score_on="test")
image = dict(size=384, scale=(1.0, 1.15), rotation=0)
train = dict(epochs=80, batch=4)
optimizer = dict(type="Adam", lr=1e-5, weight_decay=0, vit_lr_scale=1, clip=None)
schedule = dict(type="WarmupPolyLR", warmup=0, power=0.9)
runtime = dict(evaluations=8)
