folders:
  project: ../project
builtin:
  # With both of these unattended, the model can run any code that it writes. See fix-test.md.
  write_file: {enabled: true, needs_approval: false}
  run_command: {enabled: true, kind: verify, needs_approval: false, safe_to_repeat: true, allow: [sh test.sh]}
