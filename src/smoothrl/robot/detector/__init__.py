"""The success detector, which learns the operator's verdicts and then gives most of them."""
