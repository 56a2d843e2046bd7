# OIDC tokens that are accepted wherever a key is. The first entry that a token meets decides. See docs/access.md.
oidc:
#  - name: ci
#    issuer: https://token.actions.githubusercontent.com
#    audience: https://stipend.example.com
#    # Every claim must have one of its values. One * in a value stands for any text.
#    require:
#      repository_owner_id: 65
#      ref: [refs/heads/main, refs/tags/*]
#    # The tenant is written out. A project or user may hold one {claim}.
#    principal: acme/ci/{repository}
#    # Default: run and read.
#    rights: [run, read]
