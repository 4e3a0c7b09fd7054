; The Windows installer: for one user, with no administrator. finish.cmake defines VERSION, FILES, REMOVALS, ICON and
; INSTALLER. Conversations, settings and models lie elsewhere, and neither it nor the uninstaller touches them.

Target amd64-unicode
Name KVScope
OutFile "${INSTALLER}"
RequestExecutionLevel user
ManifestDPIAware true
SetCompressor /SOLID lzma
BrandingText "KVScope ${VERSION}"

!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh
!include WinVer.nsh

!define UNINSTALL_KEY "Software\Microsoft\Windows\CurrentVersion\Uninstall\KVScope"
!define CAPTURE_TYPE KVScope.Capture
!define FIRST_BUILD_WITH_UTF8 18362
!define EXIT_REFUSED 2

InstallDir "$LOCALAPPDATA\Programs\KVScope"
InstallDirRegKey HKCU "${UNINSTALL_KEY}" InstallLocation

VIProductVersion "${VERSION}.0"
VIAddVersionKey ProductName KVScope
VIAddVersionKey FileDescription "KVScope's installer"
VIAddVersionKey FileVersion "${VERSION}"
VIAddVersionKey LegalCopyright "The KVScope contributors. MIT licence."

!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_DIRECTORYPAGE_TEXT_TOP "KVScope will be installed for you alone. An earlier version is replaced, and your \
    conversations, settings and models stay."
!define MUI_FINISHPAGE_RUN "$INSTDIR\kvscope.exe"
!define MUI_UNCONFIRMPAGE_TEXT_TOP "KVScope will be removed. Your conversations, settings and models stay."
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro Refuse MESSAGE
    MessageBox MB_OK|MB_ICONSTOP "${MESSAGE}" /SD IDOK
    SetErrorLevel ${EXIT_REFUSED}
    Abort "${MESSAGE}"
!macroend

; A running program cannot be opened for writing, nor replaced.
!macro RequireClosed PROGRAM
    ${DoWhile} ${FileExists} "${PROGRAM}"
        ClearErrors
        FileOpen $0 "${PROGRAM}" a
        ${IfNot} ${Errors}
            FileClose $0
            ${Break}
        ${EndIf}
        ${IfNot} ${Cmd} `MessageBox MB_RETRYCANCEL|MB_ICONEXCLAMATION \
            "${PROGRAM} is running, or cannot be changed. Close it, and try again." /SD IDCANCEL IDRETRY`
            SetErrorLevel ${EXIT_REFUSED}
            Abort "KVScope is still running. Nothing was changed."
        ${EndIf}
    ${Loop}
!macroend

!macro RequireAllClosed FOLDER
    !insertmacro RequireClosed "${FOLDER}\kvscope.exe"
    !insertmacro RequireClosed "${FOLDER}\kvscope-cli.exe"
!macroend

!macro AnnounceFileTypes
    System::Call "shell32::SHChangeNotify(i 0x08000000, i 0, p 0, p 0)" ; SHCNE_ASSOCCHANGED
!macroend

Function .onInit
    ${IfNot} ${AtLeastWin10}
    ${OrIfNot} ${AtLeastBuild} ${FIRST_BUILD_WITH_UTF8}
        !insertmacro Refuse "KVScope needs Windows 10, version 1903, or newer."
    ${EndIf}
FunctionEnd

; Before the earlier version goes, so that a bad choice of folder loses nothing.
Function RequireWritableFolder
    ClearErrors
    CreateDirectory $INSTDIR
    GetTempFileName $0 $INSTDIR
    ${If} ${Errors}
        !insertmacro Refuse "$INSTDIR cannot be written to. Choose a folder of your own."
    ${EndIf}
    Delete $0
FunctionEnd

; Its own uninstaller knows its files, some of which this version may not have.
Function RemoveEarlierVersion
    ReadRegStr $1 HKCU "${UNINSTALL_KEY}" InstallLocation
    ${If} $1 != ""
    ${AndIf} ${FileExists} "$1\uninstall.exe"
        !insertmacro RequireAllClosed $1
        ExecWait '"$1\uninstall.exe" /S /UPGRADE _?=$1' ; with _?= it runs in place, and can be waited for
        Delete "$1\uninstall.exe"
        RMDir $1
    ${EndIf}
FunctionEnd

Section
    Call RequireWritableFolder
    !insertmacro RequireAllClosed $INSTDIR
    Call RemoveEarlierVersion

    ; The uninstaller comes first: a full disk ends the section at once, and what was written must be removable.
    SetOutPath $INSTDIR
    WriteUninstaller "$INSTDIR\uninstall.exe"
    WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayName KVScope
    WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayVersion "${VERSION}"
    WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayIcon "$INSTDIR\kvscope.exe,0"
    WriteRegStr HKCU "${UNINSTALL_KEY}" Publisher "The KVScope contributors"
    WriteRegStr HKCU "${UNINSTALL_KEY}" InstallLocation $INSTDIR
    WriteRegStr HKCU "${UNINSTALL_KEY}" UninstallString '"$INSTDIR\uninstall.exe"'
    WriteRegStr HKCU "${UNINSTALL_KEY}" QuietUninstallString '"$INSTDIR\uninstall.exe" /S'
    WriteRegDWORD HKCU "${UNINSTALL_KEY}" NoModify 1
    WriteRegDWORD HKCU "${UNINSTALL_KEY}" NoRepair 1

    ClearErrors
    File /r "${FILES}/*"
    ${If} ${Errors}
        !insertmacro Refuse "Not every file could be written to $INSTDIR. Install again."
    ${EndIf}

    SetOutPath $DOCUMENTS ; the program's working folder, in which its dialogs start
    CreateShortcut "$SMPROGRAMS\KVScope.lnk" "$INSTDIR\kvscope.exe"

    WriteRegStr HKCU "Software\Classes\.kvcap" "" ${CAPTURE_TYPE}
    WriteRegStr HKCU "Software\Classes\${CAPTURE_TYPE}" "" "KVScope capture"
    WriteRegStr HKCU "Software\Classes\${CAPTURE_TYPE}\DefaultIcon" "" "$INSTDIR\kvscope.exe,0"
    WriteRegStr HKCU "Software\Classes\${CAPTURE_TYPE}\shell\open\command" "" \
        '"$INSTDIR\kvscope.exe" --from-desktop -- "%1"'
    !insertmacro AnnounceFileTypes

    ${GetSize} $INSTDIR /S=0K $0 $1 $2
    WriteRegDWORD HKCU "${UNINSTALL_KEY}" EstimatedSize $0
SectionEnd

Section Uninstall
    !insertmacro RequireAllClosed $INSTDIR
    !include "${REMOVALS}"

    ; An upgrade leaves the Start menu's entry, so that it stays pinned.
    ${GetParameters} $0
    ClearErrors
    ${GetOptions} $0 /UPGRADE $1
    ${IfNot} ${Errors}
        Return
    ${EndIf}

    Delete "$INSTDIR\uninstall.exe"
    RMDir $INSTDIR
    Delete "$SMPROGRAMS\KVScope.lnk"
    ReadRegStr $0 HKCU "Software\Classes\.kvcap" ""
    ${If} $0 == ${CAPTURE_TYPE}
        DeleteRegKey HKCU "Software\Classes\.kvcap"
    ${EndIf}
    DeleteRegKey HKCU "Software\Classes\${CAPTURE_TYPE}"
    DeleteRegKey HKCU "${UNINSTALL_KEY}"
    !insertmacro AnnounceFileTypes
SectionEnd
