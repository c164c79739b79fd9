from tools.dashboards.boards import FOLDER, rendered

for name, text in rendered().items():
    (FOLDER / name).write_text(text)
