"""Draws the printable boards in this folder: python calib/draw_boards.py [FOLDER]"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from opvm.calibration.board import Board

DOTS_PER_MM = 20
PAPERS_MM = {"a4": (297, 210), "a3": (420, 297)}
# Each board, its paper, and the millimetres between its rows.
SHEETS = [
    (Board(9, 6), "a4", 24),
    (Board(9, 6), "a3", 35),
    (Board(7, 5, "circles"), "a3", 45),
    (Board(4, 11, "asymmetric-circles"), "a3", 28),
]


def draw(board: Board, paper: str, step_mm: int) -> Image.Image:
    width, height = (side * DOTS_PER_MM for side in PAPERS_MM[paper])
    page, step = Image.new("1", (width, height), 1), step_mm * DOTS_PER_MM
    pen = ImageDraw.Draw(page)
    if board.is_chessboard:
        left, top = (width - (board.columns + 1) * step) // 2, (height - (board.rows + 1) * step) // 2
        for row in range(board.rows + 1):
            for column in range(row % 2, board.columns + 1, 2):
                x, y = left + column * step, top + row * step
                pen.rectangle((x, y, x + step - 1, y + step - 1), 0)
    else:
        for x, y, _ in board.points * step:
            x, y = (y, -x) if board.is_staggered else (x, y)  # lying down, to fit the page
            pen.circle((width / 2 + x, height / 2 + y), 0.3 * board.spacing * step, 0)
    margin, baseline = 15 * DOTS_PER_MM, height - 9 * DOTS_PER_MM
    pen.line((margin, baseline, margin + 100 * DOTS_PER_MM - 1, baseline), 0, 8)
    label = f"This line is 100 mm.    --pattern {board.pattern} --board {board} --square {step_mm / 1000}"
    pen.text((margin + 103 * DOTS_PER_MM, baseline), label, 0, ImageFont.load_default(3.2 * DOTS_PER_MM), "lm")
    return page


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for board, paper, step_mm in SHEETS:
        path = folder / f"{board.pattern}-{board}-{step_mm}mm-{paper}.pdf"
        draw(board, paper, step_mm).save(path, resolution=25.4 * DOTS_PER_MM, creationDate=None, modDate=None)
