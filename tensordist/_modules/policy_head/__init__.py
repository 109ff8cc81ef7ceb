from tensordist._modules.policy_head.head import PolicyHead

__all__ = ["PolicyHead"]
