"""Ciphertext in, plaintext out. This package knows nothing of what is inside.

`opening` finds where TLS starts, `hello` reads what was agreed, `keylog` holds the secrets, `ciphers` opens one record,
`records` follows one side, and `session` joins the two.
"""
