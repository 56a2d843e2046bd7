folders:
  reports: ../reports
builtin:
  web_search: {engine: searxng, url: "http://127.0.0.1:8888"}
  write_file: {enabled: true} # it mutates, so each call needs approval
