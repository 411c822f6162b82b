def render_report(run, config, summary): return ""
