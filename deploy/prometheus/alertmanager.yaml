# One notification for all the alerts of one GPU. Copy the child route and the inhibition into your
# own config, and give the receiver an address.
route:
  receiver: default
  routes:
    - matchers: ['alertname =~ "Gpu.+"']
      receiver: default
      group_by: [cluster, instance, uuid]
      # The alerts of one fault start up to a minute and a rule interval apart.
      group_wait: 2m30s
      group_interval: 30m
      repeat_interval: 12h
inhibit_rules:
  # Whoever is told that a GPU has failed needs no word of its lesser problems.
  - source_matchers: ['alertname =~ "Gpu.+"', 'severity = "critical"', 'uuid != ""']
    target_matchers: ['alertname =~ "Gpu.+"', 'severity = "warning"']
    equal: [cluster, instance, uuid]
receivers:
  - name: default
