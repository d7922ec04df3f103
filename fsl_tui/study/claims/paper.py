"""The paper's figures, in points. Its means are over eight datasets and three networks."""

from fsl_tui.core.specs.choices import Strategy

# Section 5.1.1: ΔAcc, supervised and without IDA.
ID_PT, OOD_PT = 33.41, 23.75
BY_WAY = {5: 23.64, 20: 10.0}
NATURAL = "natural images"
BIAS_NATURAL = (2.98 + 2.02) / 2
BIAS_OTHER = (8 * (ID_PT - OOD_PT) - 2 * BIAS_NATURAL) / 6

# Section 5.1.2: what IDA adds.
IDA_OOD_PT, IDA_ID_PT = 7.69, 1.37
IDA_OOD_PT_BY_SHOT = {1: 3.80, 5: 9.12, 10: 10.15}
IDA_ID_PT_BY_SHOT = {1: -0.45, 10: 3.19}

# Section 5.1.3 and appendix B: ΔAcc.
OOD_PT_WITH_IDA = 27.97
BY_STRATEGY = {Strategy.SUPERVISED: 20.35, Strategy.UIAUG: 19.78, Strategy.UCKM: 16.51}  # without IDA
BEST_OVER_WORST_K = 11.73  # 5-shot, without IDA

# Section 5.2.3: the median gap to the best source.
FACTOR_GAP = 1.37

# Accuracy on Greek without IDA, in percent, from the README of the authors' repository
# (Alejandro-Galan/fsl_critique, MIT). Egyptian and OrganAMNIST have no 20-way tasks, which flatters them
# in the last column.
GREEK_TASKS = ("ProtoNet, 5-way 5-shot", "mean of 5-way tasks", "mean of all tasks")
GREEK = {
    "capitan": (87.1, 80.5, 73.1),
    "cifar_fs": (67.2, 76.1, 66.9),
    "egyptian": (90.0, 84.1, 84.1),
    "omniglot": (77.0, 81.2, 69.0),
    "tkh": (91.6, 83.2, 78.1),
    "miniimagenet": (72.0, 73.0, 63.1),
    "organamnist": (80.0, 64.3, 64.3),
}
