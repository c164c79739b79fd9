from tools.admission.policies import FILE, rendered

FILE.write_text(rendered())
