import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics as theirs
from sklearn.calibration import calibration_curve

from fsl_tui.core.classifier import metrics


@pytest.mark.parametrize("seed", range(8))
def test_the_figures_are_those_of_scikit_learn(seed):
    random = np.random.RandomState(seed)
    images, classes = random.randint(3, 200), list(range(random.randint(3, 12)))
    truth = random.randint(len(classes) - 1, size=images)  # the last class has no image
    logits = random.normal(0, 2, (images, len(classes))) + 2 * np.eye(len(classes))[truth]
    logits[:, 0] -= 20 * (seed % 2)  # and the first may get no answer
    probabilities = torch.tensor(logits).softmax(1)
    scored = metrics.ScoredImages(probabilities, torch.tensor(truth), torch.arange(images))
    given, top = logits.argmax(1), probabilities.amax(1).numpy()

    share = metrics.share(scored.answers == scored.labels, scored.clusters)
    assert share.accuracy == theirs.accuracy_score(truth, given)
    assert share.interval == pytest.approx(tuple(binomtest(share.right, images).proportion_ci()))
    assert (
        metrics.confusion(scored).tolist() == theirs.confusion_matrix(truth, given, labels=classes).tolist()
    )
    figures = [metrics.class_figures(scored, number, number) for number in classes]
    ours = [(each.precision, each.recall, each.f1, each.images) for each in figures]
    expected = theirs.precision_recall_fscore_support(truth, given, labels=classes, zero_division=np.nan)
    np.testing.assert_allclose(np.array(ours, float).T, expected)

    found = metrics.calibration(scored)
    right, means = calibration_curve(truth == given, top, n_bins=10, pos_label=True)
    np.testing.assert_allclose([(own.accuracy, own.probability) for own in found.bins], np.c_[right, means])
    sizes = np.histogram(top, 10, (0, 1))[0]
    assert found.error == pytest.approx(np.average(abs(right - means), weights=sizes[sizes > 0]))
    assert found.log_loss == pytest.approx(theirs.log_loss(truth, probabilities.numpy(), labels=classes))
    squares = theirs.mean_squared_error(np.eye(len(classes))[truth], probabilities.numpy())
    assert found.brier == pytest.approx(len(classes) * squares)


def test_the_interval_covers_the_truth_when_groups_err_together():
    random, groups = np.random.RandomState(0), torch.arange(15).repeat_interleave(20)

    def covered(clusters):
        right = torch.tensor(random.rand(300) < random.beta(2, 0.5, 15)[groups])
        low, high = metrics.share(right, clusters).interval
        return low <= 0.8 <= high

    assert np.mean([covered(groups) for _ in range(300)]) > 0.9
    assert np.mean([covered(torch.arange(300)) for _ in range(100)]) < 0.7
