"""`cyxla explore`: a compiler explorer in the terminal.

`worker` compiles, in another process. `session` decides what it compiles next, `views` what a pane
shows of the results, and `ui` draws that. Only `ui` needs Textual.
"""
