"""Patches to filters to a classifier: features learned without labels tell digits apart."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split

from phimap import GPClassifier, McRBM, PatchFeatures

SIDE = 5

digits = load_digits()
images = digits.images + np.random.default_rng(0).random(digits.images.shape)  # continuous values
train, test, y_train, y_test = train_test_split(images, digits.target, random_state=0)

rbm = McRBM(32, n_mean_units=32, max_iter=10, random_state=0)
features = PatchFeatures(rbm, patch_size=SIDE, stride=1, pool=2, random_state=0).fit(train)

# The features have seen every training image, and the classifiers get only 300 labels.
few, y_few = train[:300], y_train[:300]
on_features = GPClassifier(random_state=0).fit(features.transform(few), y_few)
predicted = on_features.predict(features.transform(test))
on_pixels = GPClassifier(random_state=0).fit(few.reshape(len(few), -1), y_few)
print(f"Test accuracy on mcRBM features: {np.mean(predicted == y_test):.1%}")
print(f"Test accuracy on pixels: {on_pixels.score(test.reshape(len(test), -1), y_test):.1%}")

# The weights act on whitened patches. This is that map, without its shift.
rbm = features.transformer_
whitening = rbm.preprocess(np.eye(SIDE**2)) - rbm.preprocess(np.zeros((1, SIDE**2)))
filters = {"covariance filters": rbm.parameters_.C, "mean filters": rbm.parameters_.W}

figure = Figure(figsize=(11, 4.5), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[3, 2.2])
for panel, (title, weights) in zip(left.subfigures(1, 2), filters.items(), strict=True):
    panel.suptitle(title)
    for ax, pixels in zip(panel.subplots(6, 4).flat, (whitening @ weights).T, strict=False):
        ax.imshow(pixels.reshape(SIDE, SIDE), cmap="gray")
        ax.set_axis_off()
right.suptitle("test digits")
ConfusionMatrixDisplay.from_predictions(
    y_test, predicted, ax=right.subplots(), cmap="Blues", colorbar=False
)

figure.savefig("patches_to_classifier.png", dpi=110)
