"""Whether an image may enter a channel: policy, which result counts, and the reasons for a refusal. No I/O."""
