"""Changing a network's weights from one support set: IDA, and the No-PT baseline."""
