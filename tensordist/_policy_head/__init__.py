from tensordist._policy_head.head import PolicyHead

__all__ = ["PolicyHead"]
