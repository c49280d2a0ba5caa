"""Plot a recording's scores, and fit a classifier of your own on the embeddings.

    pip install matplotlib scikit-learn
    python scores.py RECORDING PICTURE.png EXAMPLES

EXAMPLES has one folder of recordings for each class.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamsed

recording, picture, examples = map(Path, sys.argv[1:])

heard = streamsed.scores(recording)
axes = Figure((10, 4), layout="constrained").subplots()
for column in np.argsort(-heard.scores.max(0))[:5]:
    axes.plot(heard.times, heard.scores[:, column], label=heard.labels[column])
axes.set(xlabel="seconds", ylabel="score")
axes.legend()
axes.figure.savefig(picture)

files = sorted(examples.glob("*/*"))
features = [streamsed.scores(file).embeddings.max(0) for file in files]
classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
classifier.fit(features, [file.parent.name for file in files])
print(classifier.predict([heard.embeddings.max(0)])[0])
