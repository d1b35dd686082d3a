# The dashboard on a throw-away cluster, with sample traffic. PORT is optional.

.PHONY: serve

serve:
	$(call need)
	@$(PYTHON3) -m tools.serve $(PORT)
