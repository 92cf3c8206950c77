"""`sage score salient` against PySODMetrics, each as a whole process.

python benchmarks/saliency_scoring.py MASKS PREDICTIONS
"""

import subprocess
import sys
import time

REFERENCE = """
import sys
from pathlib import Path
import cv2
import py_sod_metrics as sod

measures = [sod.Smeasure(), sod.WeightedFmeasure(), sod.MAE(), sod.Emeasure(), sod.Fmeasure()]
for path in sorted(Path(sys.argv[1]).glob("*.png")):
    mask, guess = (cv2.imread(str(p), 0) for p in (path, Path(sys.argv[2], path.name)))
    for measure in measures:
        measure.step(guess, mask)
print([measure.get_results() for measure in measures])
"""

if __name__ == "__main__":
    for name, words in {
        "SAGE": ["-m", "sage", "score", "salient"],
        "PySODMetrics": ["-c", REFERENCE],
    }.items():
        started = time.perf_counter()
        subprocess.run([sys.executable, *words, *sys.argv[1:]], check=True, capture_output=True)
        print(f"{name}: {time.perf_counter() - started:.2f} s")
