"""The places where a stage can run. `protocol` says what each must offer, and `lookup` chooses one."""
